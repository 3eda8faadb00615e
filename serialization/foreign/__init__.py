"""What the formats of DaCe and docc share."""
