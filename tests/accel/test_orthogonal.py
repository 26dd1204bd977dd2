import jax
import numpy as np
import pytest

from vibe_rl.accel.orthogonal import orthogonal


@pytest.mark.parametrize("shape", [(4, 64), (64, 64), (64, 1), (1, 1), (37, 5), (256, 256)])
def test_it_is_the_matrix_that_lapack_gives(shape):
    for seed in range(3):
        key = jax.random.key(seed)
        found = np.asarray(orthogonal(key, shape, 2.0))
        np.testing.assert_allclose(
            found, jax.nn.initializers.orthogonal(2.0)(key, shape), atol=2e-3
        )
        product = found.T @ found if shape[0] >= shape[1] else found @ found.T
        np.testing.assert_allclose(product, 4 * np.eye(min(shape)), atol=1e-5)
