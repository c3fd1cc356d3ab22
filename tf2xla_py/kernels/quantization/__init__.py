"""Quantization. A quantized type is the integer type that stores it."""
