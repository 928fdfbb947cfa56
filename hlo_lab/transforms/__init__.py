"""Module to Module: upgrades, and adaptations for PJRT."""
