"""Exports, PDFs, Word files and XML become documents, whose paragraphs can be cited."""
