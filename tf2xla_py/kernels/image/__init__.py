"""Ops on batches of images, laid out as [batch, height, width, channels], and on boxes in them."""
