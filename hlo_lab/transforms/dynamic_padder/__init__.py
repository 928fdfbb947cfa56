"""Lowers bounded-dynamic shapes to static ones, with explicit sizes and masks."""
