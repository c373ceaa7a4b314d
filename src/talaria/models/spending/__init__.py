"""Prices, caps, reports and forecasts. `talaria.models.metering` applies them to each call."""
