"""One Talaria plugin of each kind. See docs/plugins.md."""
