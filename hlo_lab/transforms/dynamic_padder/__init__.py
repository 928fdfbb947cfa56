"""The dynamic padder: lowers bounded-dynamic shapes to static ones, with sizes and masks."""
