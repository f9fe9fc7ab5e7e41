"""Make safetensors weights smaller."""
