"""Why a build failed, read from its log by the rules in the `rules` folder."""
