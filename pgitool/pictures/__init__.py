"""Drawing, without torch or a screen. matplotlib is imported only when something is drawn."""
