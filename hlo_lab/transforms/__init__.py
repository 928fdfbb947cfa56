"""Module to Module: the upgrade, the despecializer, the dynamic padder, inliner and extractor."""
