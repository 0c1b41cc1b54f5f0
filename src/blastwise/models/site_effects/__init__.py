"""The site-effects model: Gaussian process regression of ln amplitude about an attenuation law.

A reading x of blast j, with charge W and distance R, is

    y(x) = h(x)ᵀβ + Σ_c f_c(x) + Σ_d g_dj(x) + ε.

h(x)ᵀβ is the parametric mean: the power law, its bends, and linear terms in the drill pattern, with
β ~ N(β₀, B). Each f_c is a persistent random effect, such as a monitor's ground. Each g_dj is a
random effect that is independent between blasts, and ε ~ N(0, σ²) is noise. So y is a Gaussian
process with the mean and covariance

    m(x)     = h(x)ᵀβ₀
    k(x, x′) = h(x)ᵀB h(x′) + Σ_c σ_c² k_c(x, x′) + [j = j′] Σ_d σ_d² k_d(x, x′) + [x = x′] σ².

Each k_c and k_d is a product of at most two kernels, and each σ_c² and σ_d² is a variance
component. They are estimated by maximising the marginal likelihood under gamma priors, and censored
readings enter by expectation propagation.

kernels     the kernels, and the table of variance components
mean        the basis h, its prior, and the constraint that makes the mean monotone
inference   expectation propagation, and the estimation of the variance components
subset      the readings that a large site is conditioned on
fitting     the exact posterior given a sample, and its held-out predictions
posterior   the stored posterior of the random effects, compressed to inducing points
safety      the conservative adjustments, which are applied after the posterior
model       ``SiteEffects``, which combines the mean, the posterior and the adjustments
"""
