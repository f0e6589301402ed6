import pkgutil

import abreast


def test_no_public_name_is_also_a_package_that_would_replace_it_once_imported():
    packages = {module.name for module in pkgutil.iter_modules(abreast.__path__)}
    assert packages & set(abreast.__all__) == set()
