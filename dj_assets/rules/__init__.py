"""What the stages `filter` and `annotate` share: finding a rule of `dj_assets.filters`, binding it, and measuring."""
