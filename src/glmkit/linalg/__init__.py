"""Information matrices, their Cholesky factors, and covariances."""
