"""What the algorithms of one family share."""
