"""Looks inside a model: HLO text, exports, the report and verification."""
