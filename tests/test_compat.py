"""The alias changes its process for good, so each test has its own."""

import os

from tests.runtime.support import output_of


def test_the_alias_serves_what_outside_code_touches():
    code = """
        from unittest import mock
        import numpy as np
        import cutile, cutile.compat
        cutile.compat.install()
        cutile.compat.install()

        import cuda.bindings.driver
        import cuda.tile as ct
        import cuda.tile.compilation
        from cuda import tile
        from cuda.tile._datatype import DType, float32
        from cuda.tile._exception import TileTypeError
        from cuda.tile._execution import function, kernel
        from cuda.tile._numeric_semantics import PaddingMode, RoundingMode
        from cuda.tile._stub import Constant, load

        assert ct is tile is cutile and cuda.tile.compilation is cutile.compilation
        for name in "DType float32 TileTypeError function kernel PaddingMode RoundingMode Constant load".split():
            assert globals()[name] is getattr(cutile, name), name
        try:
            import cuda.tile.absent
        except ModuleNotFoundError:
            print("absent")

        from tests.runtime.support import copy, launch_copy
        with mock.patch("cuda.tile._compile.compile_tile", wraps=ct._compile.compile_tile) as compile_tile:
            with mock.patch.object(ct, "launch", wraps=ct.launch) as launch:
                for _ in range(2):
                    launch_copy(np.ones(8), np.ones(8))
        print(compile_tile.call_count, launch.call_count, copy._pyfunc.__name__)
    """
    assert output_of(code) == "absent\n1 2 copy\n"


def test_the_alias_beside_an_installed_package(tmp_path):
    (tmp_path / "cuda" / "tile").mkdir(parents=True)
    (tmp_path / "cuda" / "tile" / "__init__.py").touch()
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    first = "import cutile.compat; cutile.compat.install(); import cuda.tile; print(cuda.tile.__name__)"
    assert output_of(first, env=environment) == "cutile\n"
    too_late = """
        import cuda.tile, cutile.compat
        try:
            cutile.compat.install()
        except RuntimeError as error:
            print(error)
    """
    assert "call cutile.compat.install() before importing it" in output_of(too_late, env=environment)
