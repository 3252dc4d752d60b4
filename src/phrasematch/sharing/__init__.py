"""A trained model becomes a folder with a card, for the Hugging Face hub."""
