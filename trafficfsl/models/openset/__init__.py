"""From a method's scores to the p-value of each flow. Nothing here sees an address or a time."""
