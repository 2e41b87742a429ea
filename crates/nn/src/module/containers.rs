//! The standard types that are modules: containers of modules, and plain values.

use std::collections::BTreeMap;

use tapegrad_tensor::Result;

use super::{Copies, Module, Walk, WalkMut};

/// A plain value is a module without members.
macro_rules! plain {
    ($($type:ty),*) => {$(
        impl Module for $type {
            fn walk_members(&self, _: &mut Walk<'_>) {}

            fn copy_members(&self, _: &mut Copies) -> Result<Self> {
                Ok(Clone::clone(self))
            }
        }
    )*};
}

plain!((), bool, char, u8, u16, u32, u64, usize, i8, i16, i32, i64, isize, f32, f64, String, &'static str);
plain!(tapegrad_tensor::DType, tapegrad_tensor::Device);

impl<M: Module> Module for Option<M> {
    fn walk_members(&self, walk: &mut Walk<'_>) {
        self.iter().for_each(|module| module.walk_members(walk));
    }

    fn walk_fields(&mut self, walk: &mut WalkMut<'_>)
    where
        Self: 'static,
    {
        self.iter_mut().for_each(|module| walk.field("", module));
    }

    fn copy_members(&self, copies: &mut Copies) -> Result<Self> {
        self.as_ref().map(|module| module.copy_members(copies)).transpose()
    }
}

impl<M: Module> Module for Box<M> {
    fn walk_members(&self, walk: &mut Walk<'_>) {
        (**self).walk_members(walk);
    }

    fn walk_fields(&mut self, walk: &mut WalkMut<'_>)
    where
        Self: 'static,
    {
        walk.field("", &mut **self);
    }

    fn copy_members(&self, copies: &mut Copies) -> Result<Self> {
        (**self).copy_members(copies).map(Box::new)
    }
}

fn walk_list<M: Module>(modules: &[M], walk: &mut Walk<'_>) {
    modules.iter().enumerate().for_each(|(index, module)| walk.field(&index.to_string(), module));
}

fn walk_list_fields<M: Module + 'static>(modules: &mut [M], walk: &mut WalkMut<'_>) {
    modules.iter_mut().enumerate().for_each(|(index, module)| walk.field(&index.to_string(), module));
}

fn copy_list<M: Module>(modules: &[M], copies: &mut Copies) -> Result<Vec<M>> {
    modules.iter().map(|module| module.copy_members(copies)).collect()
}

/// PyTorch's `ModuleList` and `ParameterList`.
impl<M: Module> Module for Vec<M> {
    fn walk_members(&self, walk: &mut Walk<'_>) {
        walk_list(self, walk);
    }

    fn walk_fields(&mut self, walk: &mut WalkMut<'_>)
    where
        Self: 'static,
    {
        walk_list_fields(self, walk);
    }

    fn copy_members(&self, copies: &mut Copies) -> Result<Self> {
        copy_list(self, copies)
    }
}

impl<M: Module, const N: usize> Module for [M; N] {
    fn walk_members(&self, walk: &mut Walk<'_>) {
        walk_list(self, walk);
    }

    fn walk_fields(&mut self, walk: &mut WalkMut<'_>)
    where
        Self: 'static,
    {
        walk_list_fields(self, walk);
    }

    fn copy_members(&self, copies: &mut Copies) -> Result<Self> {
        Ok(copy_list(self, copies)?.try_into().ok().expect("a copy has as many items"))
    }
}

/// PyTorch's `ModuleDict` and `ParameterDict`.
impl<M: Module> Module for BTreeMap<String, M> {
    fn walk_members(&self, walk: &mut Walk<'_>) {
        self.iter().for_each(|(name, module)| walk.field(name, module));
    }

    fn walk_fields(&mut self, walk: &mut WalkMut<'_>)
    where
        Self: 'static,
    {
        self.iter_mut().for_each(|(name, module)| walk.field(name, module));
    }

    fn copy_members(&self, copies: &mut Copies) -> Result<Self> {
        self.iter().map(|(name, module)| Ok((name.clone(), module.copy_members(copies)?))).collect()
    }
}

macro_rules! tuples {
    ($(($($type:ident $index:tt),*))*) => {$(
        impl<$($type: Module),*> Module for ($($type,)*) {
            fn walk_members(&self, walk: &mut Walk<'_>) {
                $(walk.field(stringify!($index), &self.$index);)*
            }

            fn walk_fields(&mut self, walk: &mut WalkMut<'_>)
            where
                Self: 'static,
            {
                $(walk.field(stringify!($index), &mut self.$index);)*
            }

            fn copy_members(&self, copies: &mut Copies) -> Result<Self> {
                Ok(($(self.$index.copy_members(copies)?,)*))
            }
        }
    )*};
}

tuples!((A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3));
