"""From a gateway's word that something changed, to a paid order."""
