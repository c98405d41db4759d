"""Maximum likelihood with an effect for each level of some factors, which never become dummies."""
