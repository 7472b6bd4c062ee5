"""Settings: flags win over the environment, which wins over .env, which wins over hardwon.toml."""
