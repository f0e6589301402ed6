"""Outside tools and services, a package each. Reading a stored run needs none of them."""
