"""TransVDM: an RGBA picture and a prompt become a transparent video."""
