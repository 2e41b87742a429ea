//! `gradcheck` on whole models.

use tapegrad::prelude::*;

#[test]
fn a_model_in_f32_is_checked_and_left_as_it_was() -> Result<()> {
    manual_seed(0);
    let net = nn::sequential![
        nn::utils::weight_norm(nn::Conv2d::new(3, 8, 3)?)?,
        nn::BatchNorm2d::new(8)?,
        nn::ReLU::new(),
        nn::Dropout::new(0.5)?,
        nn::Flatten::new(),
        nn::Linear::new(8 * 4 * 4, 10)?,
    ];
    let x = Tensor::randn([4, 3, 6, 6])?;
    let before = net.state_dict()?;
    let generator = Generator::current().state();
    gradcheck(|[x]| net.forward(x), [&x])?;
    gradgradcheck(|[x]| net.forward(x), [&x])?;
    assert_eq!(Generator::current().state(), generator);
    assert!(net.state_dict()?.ravel()?.equal(before.ravel()?)?);

    // The f32 input that this closure captures does not fit weights in f64.
    let head = nn::Linear::new(6, 2)?;
    gradcheck(|[]| head.forward(&x)?.tanh(), [] as [Tensor; 0])
}

#[test]
fn a_wrong_gradient_of_a_parameter_is_named_by_its_path() -> Result<()> {
    #[derive(Module)]
    struct Scale {
        factor: Param,
    }

    impl Forward for Scale {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            x.mul(self.factor.tensor()?.hook(|g| g.mul(2))?)
        }
    }

    let net = nn::sequential![nn::Linear::new(2, 3)?, Scale { factor: Param::new(Tensor::ones(3)?)? }];
    let x = Tensor::randn([4, 2])?;
    let error = gradcheck(|[x]| net.forward(x), [&x]).unwrap_err();
    assert!(error.message().contains("with respect to the parameter \"1.factor\" at [0]"), "{error}");
    net.get_submodule::<Scale>("1")?.freeze();
    gradcheck(|[x]| net.forward(x), [&x])
}
