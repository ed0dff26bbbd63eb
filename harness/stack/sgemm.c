/* Gives MLX the cblas_sgemm of scipy-openblas32, whose symbols carry a prefix. */

enum { ROW_MAJOR = 101, PLAIN = 111, TRANSPOSED = 112 };

void scipy_cblas_sgemm(int, int, int, int, int, int, float, const float *, int, const float *,
                       int, float, float *, int);
void scipy_cblas_sgemv(int, int, int, int, float, const float *, int, const float *, int, float,
                       float *, int);

void cblas_sgemm(int order, int a_form, int b_form, int m, int n, int k, float alpha,
                 const float *a, int lda, const float *b, int ldb, float beta, float *c, int ldc)
{
    /* Decoding multiplies one row at a time, and sgemm would repack the weights for each. */
    if (order == ROW_MAJOR && m == 1 && k > 0) {
        int stride = a_form == PLAIN ? 1 : lda;
        if (b_form == PLAIN)
            scipy_cblas_sgemv(order, TRANSPOSED, k, n, alpha, b, ldb, a, stride, beta, c, 1);
        else
            scipy_cblas_sgemv(order, PLAIN, n, k, alpha, b, ldb, a, stride, beta, c, 1);
        return;
    }
    scipy_cblas_sgemm(order, a_form, b_form, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc);
}
