"""The web dashboard that `hardwon ui` serves."""
