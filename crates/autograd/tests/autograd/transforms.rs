//! The transforms together, and the debugging aids.

use tapegrad_autograd::func::*;
use tapegrad_autograd::{Autograd, Buffer, CustomOp, Param, detect_anomaly, no_grad, to_dot};
use tapegrad_tensor::{DType, Result, Tensor, tree};

use crate::harness::assert_close;

fn cubes(x: &Tensor) -> Result<Tensor> {
    x.pow(3)?.sum(..)?.add(x.prod(..)?)
}

#[test]
fn every_order_of_the_modes_gives_one_hessian() -> Result<()> {
    let (x, expected) = (Tensor::new([1.0, 2.0])?, Tensor::new([[6.0, 1.0], [1.0, 12.0]])?);
    assert_close(&hessian(cubes, &x)?, &expected, 1e-12);
    assert_close(&jacrev(|x| jacrev(cubes, x), &x)?, &expected, 1e-12);
    assert_close(&jacrev(|x| jacfwd(cubes, x), &x)?, &expected, 1e-12);
    assert_close(&jacfwd(|x| jacfwd(cubes, x), &x)?, &expected, 1e-12);
    assert_close(&hvp(cubes, &x, &x)?, &expected.mv(&x)?, 1e-12);
    assert_close(&vmap(|x| hessian(cubes, x), &Tensor::stack([&x, &x], 0)?)?.select(0, 1)?, &expected, 1e-12);
    Ok(())
}

#[test]
fn nested_levels_do_not_confuse_their_variables() -> Result<()> {
    // The inner derivative is with respect to `y` alone, though `y` equals `x`.
    let x = Tensor::new(3.0)?;
    assert_eq!(grad(|x| x.mul(grad(|y| x.add(y), x)?), &x)?.item::<f64>()?, 1.0);
    let one = x.ones_like()?;
    assert_eq!(jvp(|x| x.mul(jvp(|y| x.add(y), x, &one)?.1), &x, &one)?.1.item::<f64>()?, 1.0);
    let (a, b) = (Tensor::new([1.0, 2.0])?, Tensor::new([10.0, 20.0, 30.0])?);
    assert_close(&vmap(|a| vmap(|b| a.mul(b), &b), &a)?, &a.outer(&b)?, 0.0);
    Ok(())
}

#[test]
fn the_ambient_tape_sees_through_transforms_and_no_grad_stops_only_it() -> Result<()> {
    let w = Param::new(Tensor::new(2.0)?)?;
    let slopes = || vmap(|x| grad(|x| x.square()?.mul(&w), x), &Tensor::new([1.0, 4.0])?);
    assert_eq!(slopes()?.sum(..)?.backward()?.wrt(&w)?.item::<f64>()?, 10.0);
    let untracked = no_grad(slopes)?;
    assert!(!untracked.is_tracked());
    assert_eq!(untracked.to_vec::<f64>()?, [4.0, 16.0]);
    Ok(())
}

#[test]
fn the_gradient_of_a_tree_is_a_tree() -> Result<()> {
    let params = tree! { a: Tensor::new(2.0)?, b: { c: Tensor::new(5.0)?, unused: Tensor::new([1.0])? } };
    let ((loss, extra), grads) = value_and_grad(|p| Ok((p["a"].mul(&p["b.c"])?, p["a"].neg()?)), &params)?;
    assert_eq!((loss.item::<f64>()?, extra.item::<f64>()?, extra.is_tracked()), (10.0, -2.0, false));
    assert_eq!(["a", "b.c", "b.unused"].map(|path| grads[path].item::<f64>().unwrap()), [5.0, 2.0, 0.0]);
    Ok(())
}

#[test]
fn vmap_moves_dimensions_and_needs_a_choice_of_randomness() -> Result<()> {
    let x = Tensor::ones([3, 2])?;
    assert_eq!(
        vmap_with(|x| x.cumsum(0), &x, |o| o.in_dims(1).out_dims(-1))?.to_vec::<f32>()?,
        [1., 1., 2., 2., 3., 3.]
    );
    let noise = |randomness| vmap_with(|x| x.rand_like(), &x, |o| o.randomness(randomness));
    assert!(noise(Randomness::Error).unwrap_err().message().contains("randomness"));
    let (same, different) = (noise(Randomness::Same)?, noise(Randomness::Different)?);
    assert!(same.select(0, 0)?.equal(same.select(0, 2)?)?);
    assert!(different.select(0, 0)?.ne(different.select(0, 2)?)?.all(..)?.item()?);
    assert!(!different.equal(noise(Randomness::Different)?)?);
    Ok(())
}

#[test]
fn draws_that_are_made_on_the_host_follow_the_choice_of_randomness_too() -> Result<()> {
    let x = Tensor::ones([2])?;
    let orders = |randomness| vmap_with(|_| Tensor::randperm(30), &x, |o| o.randomness(randomness));
    assert!(orders(Randomness::Error).unwrap_err().to_string().starts_with("randperm: a random op under vmap"));
    let (same, different) = (orders(Randomness::Same)?, orders(Randomness::Different)?);
    assert!(same.select(0, 0)?.equal(same.select(0, 1)?)?);
    assert!(!different.select(0, 0)?.equal(different.select(0, 1)?)?);
    assert!(different.sort(1)?.values.equal(Tensor::arange(30)?.expand([2, 30])?)?);

    let counts = |randomness| vmap_with(|_| x.poisson(), &x, |o| o.randomness(randomness));
    assert_eq!(counts(Randomness::Same)?.shape(), [2, 2]);
    for refused in [Randomness::Error, Randomness::Different] {
        assert_eq!(counts(refused).unwrap_err().op(), "poisson");
    }
    Ok(())
}

#[test]
fn draws_from_each_items_own_parameters_are_mapped_and_checked() -> Result<()> {
    type Draw = fn(&Tensor) -> Result<Tensor>;
    let certain = Tensor::eye(2)?;
    let draws: [(Draw, &[i64]); 4] = [
        (|p| p.multinomial(1), &[0, 1]),
        (|p| p.multinomial(2), &[0, 1, 1, 0]),
        (|p| Ok(p.top_p_sampling(0.5)?.indices), &[0, 1]),
        (|p| p.bernoulli()?.to(DType::I64), &[1, 0, 0, 1]),
    ];
    for (draw, expected) in draws {
        for randomness in [Randomness::Same, Randomness::Different] {
            let mapped = |p: &Tensor| vmap_with(draw, p, |o| o.randomness(randomness));
            assert_eq!(mapped(&certain)?.to_vec::<i64>()?, expected);
            let error = mapped(&Tensor::new([[1.0, 0.0], [-1.0, 1.0]])?).unwrap_err();
            assert!(error.message().contains("must be"), "{error}");
        }
    }
    Ok(())
}

#[test]
fn vmap_refuses_what_has_no_meaning_for_a_batch() -> Result<()> {
    let (x, w, total) = (Tensor::ones([2])?, Param::new(Tensor::ones(())?)?, Buffer::new(Tensor::zeros(())?));
    let refusals = [
        vmap(|x| Tensor::new(x.item::<f32>()?), &x),
        vmap(|x| x.unsqueeze(0)?.nonzero(), &x),
        vmap(|x| x.mul(&w)?.backward()?.wrt(&w), &x),
        vmap(|x| total.update(|total| total.add_(x)).map(|()| x.clone()), &x),
    ];
    refusals.into_iter().for_each(|result| assert!(result.unwrap_err().message().contains("vmap")));
    assert_eq!(total.tensor()?.item::<f32>()?, 0.0);
    Ok(())
}

#[test]
fn a_custom_op_without_a_forward_rule_says_so() -> Result<()> {
    let (double, x) = (CustomOp::new("double", |[x]| Ok([x * 2]), |[g], _, _| Ok([g * 2])), Tensor::ones([1])?);
    let error = jvp(|x| double.call([x]), &x, &x).unwrap_err();
    assert!(error.op() == "double" && error.message().contains("with_jvp"), "{error}");
    Ok(())
}

#[test]
fn scaling_an_embeddings_gradient_leaves_its_tangent_alone() -> Result<()> {
    let (ids, table) = (Tensor::new([0i64, 0])?, Tensor::ones([1, 1])?);
    let look_up = |table: &Tensor| ids.embedding_with(table, |o| o.scale_grad_by_freq(true))?.sum(..);
    assert_eq!((grad(look_up, &table)?.item::<f32>()?, jvp(look_up, &table, &table)?.1.item::<f32>()?), (1.0, 2.0));
    Ok(())
}

#[test]
fn a_hook_changes_the_gradient_that_passes_it() -> Result<()> {
    let x = Tensor::new([1.0, 5.0])?.requires_grad()?;
    let loss = x.hook(|g| g.clamp(-3, 3))?.square()?.sum(..)?;
    assert_eq!(loss.backward()?.wrt(&x)?.to_vec::<f64>()?, [2.0, 3.0]);
    Ok(())
}

#[test]
fn anomaly_mode_names_the_forward_line_of_the_first_nan() -> Result<()> {
    let x = Tensor::new([0.0])?.requires_grad()?;
    let (root, line) = (x.sqrt()?, line!());
    let error = detect_anomaly(|| root.mul(0)?.exp()?.backward()).unwrap_err();
    assert!(error.op() == "sqrt" && error.location().line() == line, "{error}");
    assert_eq!(detect_anomaly(|| x.sub(1)?.log()?.exp()).unwrap_err().op(), "log");
    Ok(())
}

#[test]
fn the_picture_has_each_entry_once_and_keeps_names_as_text() -> Result<()> {
    let odd = CustomOp::new("a\"]\\", |[x]| Ok([x.clone()]), |[g], _, _| Ok([g.clone()]));
    let [y] = odd.call([Tensor::ones([1])?.requires_grad()?])?;
    let dot = to_dot(&y.mul(&y)?)?;
    assert_eq!((dot.matches("label=").count(), dot.matches(" -> ").count()), (3, 3));
    assert!(dot.contains(r#"label="a\"]\\\n"#), "{dot}");
    Ok(())
}

#[test]
fn a_hook_that_captures_a_mapped_tensor_is_an_error() -> Result<()> {
    let masked = |x: &Tensor| {
        let mask = x.detach().gt(1.5)?;
        x.hook(move |g| g.mul(&mask))
    };
    let x = Tensor::new([[1f32, 2.0], [3.0, 4.0]])?;
    let error = grad(|x| vmap(masked, x)?.sum(..), &x).unwrap_err();
    assert!(error.to_string().contains("not one of its inputs"), "{error}");
    Ok(())
}

#[test]
fn an_empty_batch_passes_through_fused_ops() -> Result<()> {
    let layers = |x: &Tensor| x.softmax(-1)?.layer_norm(4)?.scaled_dot_product_attention(x, x);
    assert_eq!(vmap(layers, &Tensor::ones([0, 3, 4])?)?.shape(), [0, 3, 4]);
    Ok(())
}
