"""Sentences, terms, claims and Boolean queries: what is known of English and of patents."""
