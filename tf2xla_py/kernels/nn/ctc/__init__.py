"""Connectionist temporal classification. Logits have the axes time, batch and class."""
