"""Who is calling, and from where they may."""
