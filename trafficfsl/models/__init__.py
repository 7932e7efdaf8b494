"""From flow tables to models, and from models to predictions."""
