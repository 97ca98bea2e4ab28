"""The adapter for Hugging Face transformers, which it never imports: it works on what a model brings."""
