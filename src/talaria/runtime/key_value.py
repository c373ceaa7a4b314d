"""The type of `Runtime.values`, for front ends, which do not import `talaria.store`."""

from talaria.store.key_value import KeyValueStore as KeyValueStore
