"""From text to scores: the one path that training and prediction share."""
