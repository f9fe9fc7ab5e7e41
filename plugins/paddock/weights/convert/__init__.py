"""Make weights with another program: transformers, peft, llmcompressor, or an engine's own."""
