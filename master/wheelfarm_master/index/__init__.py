"""The simple API as data: what a page says, its one renderer, and the static export."""
