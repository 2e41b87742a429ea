//! Random numbers.

use super::creation::like;
use crate::ops::prelude::*;

arguments! {
    Generator => Generator, "Generator", |value| match value {
        Value::Generator(generator) => Some(generator.clone()),
        _ => None,
    };
}

type Source = Option<Generator>;

bindings! {
    [Top] {
        manual_seed(seed: i64) => {
            manual_seed(seed as u64);
            Ok(Value::Generator(Generator::current()))
        };

        rand(size: Rest<i64>, generator: Source, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::rand_with(size, given!(generator, dtype, device));
        randn(size: Rest<i64>, generator: Source, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::randn_with(size, given!(generator, dtype, device));
        randint(high: i64, size: Vec<i64>, generator: Source, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::randint_with(0, high, size, given!(generator, dtype, device));
        randint(low: i64, high: i64, size: Vec<i64>, generator: Source, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::randint_with(low, high, size, given!(generator, dtype, device));
        randperm(n: i64, generator: Source, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::randperm_with(n, given!(generator, dtype, device));

        rand_like(input: Tensor, generator: Source, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::rand_with(input.shape(), like!(input, dtype, device, generator));
        randn_like(input: Tensor, generator: Source, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::randn_with(input.shape(), like!(input, dtype, device, generator));
        randint_like(input: Tensor, high: i64, generator: Source, dtype: Option<DType>, device: Option<Device>) =>
            Tensor::randint_with(0, high, input.shape(), like!(input, dtype, device, generator));
        randint_like(
            input: Tensor, low: i64, high: i64, generator: Source, dtype: Option<DType>, device: Option<Device>,
        ) => Tensor::randint_with(low, high, input.shape(), like!(input, dtype, device, generator));

        normal(mean: Operand, std: Operand = 1.0.to_tensor()?, generator: Source) =>
            Tensor::normal_with(mean, std, given!(generator));
        normal(mean: f64, std: f64, size: Vec<i64>, generator: Source, dtype: Option<DType>, device: Option<Device>) => {
            let mut draws = Tensor::empty_with(size, given!(dtype, device))?;
            draws.normal_with_(mean, std, given!(generator)).map(|()| draws)
        };
        poisson(input: Tensor, generator: Source) => input.poisson_with(given!(generator));
        binomial(count: Tensor, prob: Operand, generator: Source) => count.binomial_with(prob, given!(generator));
    }
    [Top, Method] {
        bernoulli(input: Tensor, generator: Source) => input.bernoulli_with(given!(generator));
        multinomial(input: Tensor, num_samples: i64, replacement: Option<bool>, generator: Source) =>
            input.multinomial_with(num_samples, given!(replacement, generator));
        top_p_sampling(input: Tensor, ps: Operand, generator: Source) =>
            fields!(input.top_p_sampling_with(ps, given!(generator))?; values, indices);
    }
    [Method, InPlace] {
        uniform(input: Tensor, a: f64 = 0.0, b: f64 = 1.0, generator: Source) =>
            input.uniform_with(a, b, given!(generator));
        exponential(input: Tensor, lambd: f64 = 1.0, generator: Source) =>
            input.exponential_with(lambd, given!(generator));
        cauchy(input: Tensor, median: f64 = 0.0, sigma: f64 = 1.0, generator: Source) =>
            input.cauchy_with(median, sigma, given!(generator));
        log_normal(input: Tensor, mean: f64 = 1.0, std: f64 = 2.0, generator: Source) =>
            input.log_normal_with(mean, std, given!(generator));
        geometric(input: Tensor, p: f64, generator: Source) => input.geometric_with(p, given!(generator));
        random(input: Tensor, to: Option<i64>, generator: Source) => input.random_with(0, to, given!(generator));
        random(input: Tensor, start: i64, to: Option<i64>, generator: Source) =>
            input.random_with(start, to, given!(generator));
    }
    [Method] {
        normal_(input: Mut, mean: f64 = 0.0, std: f64 = 1.0, generator: Source) =>
            input.update(|x| x.normal_with_(mean, std, given!(generator)));
        bernoulli_(input: Mut, p: Operand = 0.5.to_tensor()?, generator: Source) =>
            input.update(|x| x.bernoulli_with_(p, given!(generator)));
    }
}
