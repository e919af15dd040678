"""The warehouse's client: snapshot, validate and publish; reports; the gate's answer."""
