"""The layers of neural networks, except for convolutions."""
