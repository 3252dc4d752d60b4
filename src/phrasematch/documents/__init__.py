"""A patent export becomes sentences and terms, and a claim becomes a chart. No torch."""
