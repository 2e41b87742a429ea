//! A write that can only be lost is an error, a write that is read is not, and a copy is a copy.

use tapegrad::ErrorKind;
use tapegrad::autograd::func::{grad, vmap};
use tapegrad::prelude::*;

type View = fn(&Tensor) -> Result<Tensor>;
type Write = fn(&mut Tensor) -> Result<()>;
type Program = fn(&Tensor) -> Result<()>;

fn matrix() -> Result<Tensor> {
    Tensor::arange(100)?.to(DType::F32)?.reshape([10, 10])
}

/// The error of the next op, if that reports a lost write.
fn lost_write() -> Option<tapegrad::Error> {
    Tensor::zeros(1).err().filter(|error| error.kind() == ErrorKind::LostWrite)
}

#[test]
fn a_write_to_any_kind_of_view_fails_the_next_op() -> Result<()> {
    let views: &[(&str, View)] = &[
        ("diagonal", |x| x.diagonal()),
        ("a row", |x| x.at(s![0])),
        ("everything", |x| x.at(s![..])),
        ("a mask", |x| x.at(s![x.gt(50)?])),
        ("a view of a view", |x| x.t()?.select(0, 1)?.narrow(0, 2, 3)),
        ("a reshape that copies", |x| x.t()?.flatten(0, -1)),
        ("a reshape that changes nothing", |x| x.reshape([10, 10])),
        ("a part", |x| Ok(x.chunk(2, 0)?.remove(1))),
        ("detach", |x| Ok(x.detach())),
        ("to", |x| x.to(DType::F32)),
        ("contiguous", |x| x.contiguous()),
        ("real", |x| x.real()),
        ("view_dtype", |x| x.view_dtype(DType::I32)),
    ];
    for was_written in [false, true] {
        for (name, view) in views {
            let mut x = matrix()?;
            if was_written {
                // Small parts of a tensor that is being filled are copies.
                x.set(s![0, 0], 1)?;
            }
            view(&x)?.fill_(1)?;
            assert!(lost_write().is_some(), "{name}");
            assert!(lost_write().is_none(), "{name} is reported twice");
        }
    }
    Ok(())
}

#[test]
fn every_kind_of_write_is_watched() -> Result<()> {
    let writes: &[(&str, Write)] = &[
        ("mul_", |v| v.mul_(2)),
        ("an operator", |v| {
            *v += 1;
            Ok(())
        }),
        ("a composite", |v| v.tril_()),
        ("normal_", |v| v.normal_(0.0, 1.0)),
        ("uniform_", |v| v.uniform_(0.0, 1.0)),
        ("bernoulli_", |v| v.bernoulli_(0.5)),
        ("set", |v| v.set(s![0], 1)),
        ("set by a mask", |v| v.set(s![v.gt(50)?], 1)),
        ("update_at", |v| v.update_at(s![0], |row| row.add_(1))),
        ("copy_", |v| v.copy_(3)),
        ("assign", |v| v.assign(v.exp()?)),
        ("index_fill_", |v| v.index_fill_(0, Tensor::new([1i64])?, 0)),
        ("where_", |v| v.where_(v.gt(50)?, 0)),
        ("map_", |v| v.map_(|value: f32| value + 1.0)),
        ("an initialiser", nn::init::xavier_uniform_),
        ("a chain", |v| v.mul_(2).and_then(|()| v.tril_()).and_then(|()| v.add_(1))),
        ("a read between two writes", |v| v.sub_(v.mean(..)?).and_then(|()| v.div_(v.std(..)?))),
        ("a loop without a read", |v| (0..3).try_for_each(|_| v.add_(1))),
        ("after a read", |v| v.sum(..).and_then(|total| v.div_(total))),
    ];
    let x = matrix()?;
    for (name, write) in writes {
        write(&mut x.t()?)?;
        assert!(lost_write().is_some(), "{name}");
    }
    Ok(())
}

#[test]
fn writes_to_copies_of_parameters_and_gradients_fail_the_next_op() -> Result<()> {
    let layer = nn::Linear::new(2, 2)?;
    let buffer = Buffer::new(Tensor::zeros(2)?);
    let gradients = layer.forward(&Tensor::ones(2)?)?.sum(..)?.backward()?;
    let writes: [&dyn Fn() -> Result<()>; 7] = [
        &|| layer.weight.tensor()?.normal_(0.0, 1.0),
        &|| layer.weight.tensor()?.detach().zero_(),
        &|| buffer.tensor()?.add_(1),
        &|| gradients.wrt(&layer.weight)?.mul_(0.5),
        &|| gradients.get(&layer.weight).unwrap().zero_(),
        &|| layer.state_dict()?.mul_(0.5),
        &|| layer.weight.update(|weight| weight.select(0, 0)?.zero_()),
    ];
    for (number, write) in writes.iter().enumerate() {
        write()?;
        assert!(lost_write().is_some(), "write {number}");
    }
    Ok(())
}

#[test]
fn a_write_to_a_parameters_value_is_lost_even_if_the_parameter_has_moved_on() -> Result<()> {
    let weight = Param::new(Tensor::ones([2, 2])?)?;
    let mut value = weight.tensor()?.detach();
    let line = line!() + 1;
    nn::init::xavier_uniform_(&mut value)?;
    weight.update(|weight| weight.mul_(2))?;
    drop(value);
    let error = lost_write().unwrap();
    assert_eq!((error.location().file(), error.location().line()), (file!(), line));
    Ok(())
}

#[test]
fn the_error_names_the_write_and_the_remedies() -> Result<()> {
    let x = matrix()?;
    let line = line!() + 1;
    x.diagonal()?.fill_(1)?;
    // Printing cannot return the error, and must not use it up.
    assert!(format!("{x}").contains("99."));
    let error = x.to_vec::<f32>().unwrap_err();
    assert_eq!((error.op(), error.location().line()), ("fill_", line));
    assert!(["`set`", "`update_at`", "`update`"].iter().all(|remedy| error.message().contains(remedy)), "{error}");
    Ok(())
}

#[test]
fn programs_that_use_what_they_wrote_keep_working() -> Result<()> {
    let programs: &[(&str, Program)] = &[
        ("the view is read", |x| {
            let mut row = x.select(0, 0)?;
            row.add_(1)?;
            assert_eq!(row.sum(..)?.item::<f32>()?, 55.0);
            Ok(())
        }),
        ("only the last of many writes is unread", |x| {
            let mut state = x.detach();
            (0..3).try_for_each(|_| state.sum(..).and_then(|_| state.add_(1)))
        }),
        ("an operator consumes the view", |x| {
            let mut row = x.select(0, 0)?;
            row.add_(1)?;
            drop(row * 2.0);
            Ok(())
        }),
        ("a clone is written", |x| x.t()?.clone().add_(1)),
        ("the parent is gone", |x| {
            let mut cache = x.exp()?.reshape(-1)?;
            let _start = cache.narrow(0, 0, 50)?;
            cache.add_(1)
        }),
        ("the parent of an unchanged view is gone, and a clone lives", |x| {
            let mut state = x.exp()?.to(Device::cpu())?.reshape([10, 10])?.detach();
            let _before = state.clone();
            state.add_(1)
        }),
        ("a backward rule works in place on a view", |x| {
            let x = x.requires_grad()?;
            let y = x.scatter(0, Tensor::zeros_with([1, 10], |o| o.dtype(DType::I64))?, 0)?.t()?;
            y.grad_with([&x], |o| o.gradient(x.detach())).map(drop)
        }),
        ("a copy that is made by views is written", |x| x.repeat([2, 1])?.add_(1)),
        ("a loop follows another write", |x| {
            let mut state = x.select(0, 0)?;
            state.mul_(2)?;
            (0..2).try_for_each(|_| state.sum(..).and_then(|_| state.add_(1)).and_then(|()| state.neg_()))
        }),
        ("the parent goes before the view", |x| {
            let observation = x.exp()?;
            let mut stored = observation.to(DType::F32)?;
            stored.clamp_(-1, 1)?;
            drop(observation);
            Ok(())
        }),
        ("the view is empty", |x| x.narrow(0, 0, 0)?.add_(1)),
        ("a transform changes a sample that is not used", |x| {
            let scaled = x.clone().transform(|mut sample, _| sample.div_(255).map(|()| sample));
            scaled.get(0, &Generator::new(0)).map(drop)
        }),
        ("only the shape is changed", |x| x.t()?.unsqueeze_(0)),
        ("a reshaped tensor is written", |x| {
            let mut own = x.clone();
            own.t_()?;
            own.add_(1)
        }),
        ("a parameter takes the view", |x| {
            let mut weight = x.t()?;
            weight.mul_(2)?;
            Param::new(weight).map(drop)
        }),
        ("a parameter made from a view is updated", |x| {
            let weight = Param::new(x.t()?)?;
            weight.update(|weight| x.t().map(|view| *weight = view))?;
            weight.update(|weight| weight.mul_(2))
        }),
        ("another tensor takes the view", |x| {
            let mut view = x.t()?;
            view.mul_(2)?;
            x.clone().assign(view)
        }),
        ("gradients that share a value are scaled", |x| {
            let [a, b] = [x.requires_grad()?, x.t()?.requires_grad()?];
            let mut gradients = a.add(b.t()?)?.exp()?.sum(..)?.backward()?;
            gradients.values_mut().try_for_each(|gradient| gradient.mul_(0.5))
        }),
        ("the view is differentiated", |x| {
            let x = x.requires_grad()?;
            let mut loss = x.at(s![0, 0])?;
            loss.mul_(2)?;
            loss.backward().map(drop)
        }),
        ("a transform is given the view", |x| {
            let doubled = |x: &Tensor| x.select(0, 0).and_then(|mut first| first.mul_(2).map(|()| first));
            vmap(doubled, x).and_then(|column| grad(doubled, &column)).map(drop)
        }),
        ("a functional op works in place inside", |x| x.add_sparse(&x.to_sparse()?).map(drop)),
        ("an error comes before the read", |x| {
            let mut row = x.select(0, 0)?;
            row.add_(1)?;
            assert!(x.reshape(7).is_err());
            Ok(())
        }),
        ("the view is sent to another thread", |x| {
            let mut row = x.select(0, 0)?;
            row.add_(1)?;
            std::thread::spawn(move || {
                drop(row);
                assert!(lost_write().is_none());
            })
            .join()
            .unwrap();
            Ok(())
        }),
    ];
    let x = matrix()?;
    for (name, program) in programs {
        program(&x)?;
        assert!(lost_write().is_none(), "{name}");
    }
    Ok(())
}

#[test]
fn a_step_that_follows_a_lost_write_changes_nothing() -> Result<()> {
    let weight = Param::new(Tensor::ones(2)?)?;
    let mut optimizer = optim::Adam::new([&weight], 0.1)?;
    let gradients = weight.tensor()?.sum(..)?.backward()?;
    gradients.wrt(&weight)?.zero_()?;
    assert_eq!(optimizer.step(&gradients).unwrap_err().kind(), ErrorKind::LostWrite);
    assert!(weight.tensor()?.equal(Tensor::ones(2)?)? && optimizer.state_dict()?.get("state.0.step").is_none());
    Ok(())
}

#[test]
fn an_average_that_is_never_used_is_no_lost_write() -> Result<()> {
    let weight = Param::new(Tensor::ones(2)?)?;
    let gradients = weight.tensor()?.sum(..)?.backward()?;
    let mut optimizer = optim::ASGD::new_with([&weight], 0.1, |o| o.t0(0))?;
    (0..3).try_for_each(|_| optimizer.step(&gradients))?;
    let saved = optimizer.state_dict()?;
    optimizer.load_state_dict(&saved)?;
    optimizer.step(&gradients)?;
    let mut average = optim::WeightAverage::new([&weight])?;
    (0..2).try_for_each(|_| average.update())?;
    drop((optimizer, average));
    assert!(lost_write().is_none());
    Ok(())
}

#[test]
fn a_copy_does_not_keep_its_source_alive() -> Result<()> {
    let copies: &[(&str, View)] = &[
        ("copy_", |x| x.zeros_like().and_then(|mut target| target.copy_(x).map(|()| target))),
        ("repeat", |x| x.repeat([1, 1])),
        ("repeat of one row", |x| x.narrow(0, 0, 1)?.repeat([3, 1])),
        ("tile", |x| x.tile(1)),
        ("repeat_interleave", |x| x.repeat_interleave(1, 0)),
        ("diag", |x| x.diag()),
        ("flip", |x| x.unsqueeze(0)?.flip(0)),
        ("roll", |x| x.roll(2, 0)),
        ("rot90", |x| x.rot90_with(|o| o.k(4))),
        ("pad", |x| x.pad([0, -1])),
        ("cat", |x| Tensor::cat([x], 0)),
        ("stack", |x| Tensor::stack([x], 0)),
        ("add_n", |x| Tensor::add_n([x])),
        ("matrix_power", |x| x.matrix_power(1)),
        ("pixel_shuffle", |x| x.unsqueeze(0)?.pixel_shuffle(1)),
    ];
    let large = matrix()?;
    let corner = large.ravel()?.narrow(0, 0, 4)?.reshape([2, 2])?;
    for (name, copy) in copies {
        assert!(!copy(&corner)?.shares_storage(&large), "{name}");
    }
    Ok(())
}
