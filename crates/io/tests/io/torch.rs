//! What `torch.save` can write, beyond dicts of plain tensors.

use tapegrad_io::load;
use tapegrad_tensor::{Complex, Result, Tree};

use crate::{PICKLED_TENSOR, assert_leaf, fixture, load_bytes, torch_file};

/// One checkpoint, in each container and pickle protocol.
fn checkpoints() -> Result<Vec<Tree>> {
    let names = (1..=5).flat_map(|protocol| ["zip", "legacy"].map(|format| format!("objects/{format}{protocol}.pt")));
    names.map(|name| load(fixture(&name))).collect()
}

#[test]
fn tensors_are_named_by_the_attributes_keys_and_positions_that_lead_to_them() -> Result<()> {
    let names = [
        "buffer",
        "config.model.weights",
        "keys.#4",
        "keys.(1, a)",
        "keys.0.5",
        "keys.None",
        "keys.bytes",
        "output.logits",
        "pair.0",
        "queue.0",
        "scaled",
        "scaled.scale",
        "subclass",
    ];
    for tree in checkpoints()? {
        let tree = tree.filter(|name, _| !["arrays", "lazy", "mask"].iter().any(|other| name.starts_with(other)));
        assert_eq!(tree.paths().collect::<Vec<_>>(), names);
        for name in names {
            assert_leaf(&tree, name, &[2], &[1.0, 2.0])?;
        }
    }
    Ok(())
}

#[test]
fn conjugated_and_negated_views_have_their_values() -> Result<()> {
    let imaginary = |values: [f64; 2]| values.map(|value| Complex::new(0.0, value));
    for tree in checkpoints()? {
        assert_eq!(tree.leaf("lazy.plain")?.to_vec::<Complex<f64>>()?, imaginary([1.0, 2.0]));
        assert_eq!(tree.leaf("lazy.conjugated")?.to_vec::<Complex<f64>>()?, imaginary([-1.0, -2.0]));
        assert_eq!(tree.leaf("lazy.conjugated")?.shape(), [2, 1]);
        assert_leaf(&tree, "lazy.negated", &[1, 2], &[-1.0, -2.0])?;
    }
    Ok(())
}

#[test]
fn numpy_arrays_in_a_checkpoint_become_tensors() -> Result<()> {
    for tree in checkpoints()? {
        for name in ["arrays.plain", "arrays.fortran", "arrays.big_endian"] {
            assert_leaf(&tree, name, &[2, 3], &[0.0, 1.0, 2.0, 3.0, 4.0, 5.0])?;
        }
        assert_leaf(&tree, "arrays.permuted", &[2, 2, 2], &[0.0, 1.0, 4.0, 5.0, 2.0, 3.0, 6.0, 7.0])?;
        assert_leaf(&tree, "arrays.empty", &[0, 3], &[])?;
    }
    Ok(())
}

#[test]
fn a_whole_module_has_the_names_of_its_state_dict() -> Result<()> {
    let linear = load(fixture("module.pt"))?;
    assert_leaf(&linear, "weight", &[1, 2], &[1.0, 2.0])?;
    assert_leaf(&linear, "bias", &[1], &[3.0])?;

    let layers = load(fixture("layers.pt"))?;
    let model = layers.subtree("model")?;
    let state = layers.subtree("state_dict")?;
    assert_eq!(model.shapes(), state.shapes());
    assert_eq!(model.ravel()?.to_vec::<f64>()?, state.ravel()?.to_vec::<f64>()?);
    Ok(())
}

#[test]
fn an_archive_may_have_any_name_and_lack_checksums() -> Result<()> {
    for name in ["checkpoint_epoch_0001.pt", "no_checksums.pt"] {
        assert_leaf(&load(fixture(name))?, "w", &[2], &[1.0, 2.0])?;
    }
    Ok(())
}

#[test]
fn lists_that_all_hold_each_other_are_not_searched_in_every_order() -> Result<()> {
    // The root holds list 0, which holds the tensor. Each of the lists is memoized under its number.
    const LISTS: u8 = 40;
    let make: Vec<u8> = (0..LISTS).flat_map(|list| [b']', b'q', list]).collect();
    let all: Vec<u8> = (0..LISTS).flat_map(|list| [b'h', list]).collect();
    let fill: Vec<u8> = (0..LISTS).flat_map(|list| [&[b'h', list, b'('], &all[..], b"e"].concat()).collect();
    let tree = load_bytes(&torch_file(&[&make, &fill, b"h\0", PICKLED_TENSOR, b"a\x85"]))?;
    assert!(tree.paths().eq(["0.40"]));
    Ok(())
}

#[test]
fn a_container_that_is_shared_appears_under_each_of_its_names() -> Result<()> {
    // `{"a": x, "b": y}`, where `x = [y, tensor]` and `y = [x]`.
    let opcodes: [&[u8]; 3] = [b"}(U\x01a]q\0(]q\x01h\0a", PICKLED_TENSOR, b"eU\x01bh\x01u"];
    assert!(load_bytes(&torch_file(&opcodes))?.paths().eq(["a.1", "b.0.1"]));
    Ok(())
}

#[test]
fn what_holds_no_tensor_may_be_nested_to_any_depth() -> Result<()> {
    let tree = load_bytes(&torch_file(&[b"}(U\x01w", PICKLED_TENSOR, b"U\x06config)", &[0x85; 1000], b"u"]))?;
    assert_leaf(&tree, "w", &[1], &[7.0])
}

#[test]
fn python_2s_ordered_dicts_and_custom_state_setters_are_followed() -> Result<()> {
    let ordered: [&[u8]; 3] = [b"ccollections\nOrderedDict\n]](U\x01w", PICKLED_TENSOR, b"ea\x85R"];
    let set_by_a_call: [&[u8]; 3] = [b"cm\nClass\n)Rq\0cm\nset_state\nh\0}U\x01w", PICKLED_TENSOR, b"s\x86R0"];
    for opcodes in [ordered, set_by_a_call] {
        assert_leaf(&load_bytes(&torch_file(&opcodes))?, "w", &[1], &[7.0])?;
    }
    Ok(())
}
