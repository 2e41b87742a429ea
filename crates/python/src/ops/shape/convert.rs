//! Changes of dtype, device and memory layout.

use crate::ops::prelude::*;

bindings! {
    [Method] {
        to(input: Tensor, dtype: DType) => input.to(dtype);
        to(input: Tensor, other: Tensor) => input.to(other);
        to(input: Tensor, device: Option<String>, dtype: Option<DType>) =>
            input.to((device.map_or(Ok(input.device()), |name| name.parse())?, dtype.unwrap_or(input.dtype())));
        to(input: Tensor, device: Device, dtype: Option<DType>) => input.to((device, dtype.unwrap_or(input.dtype())));
        type_as(input: Tensor, other: Tensor) => input.to(other);
        cpu(input: Tensor) => input.to(Device::cpu());
        cuda(input: Tensor, device: usize = 0) => input.to(format!("cuda:{device}").parse::<Device>()?);
        bool(input: Tensor) => input.to(DType::Bool);
        byte(input: Tensor) => input.to(DType::U8);
        char(input: Tensor) => input.to(DType::I8);
        short(input: Tensor) => input.to(DType::I16);
        int(input: Tensor) => input.to(DType::I32);
        long(input: Tensor) => input.to(DType::I64);
        half(input: Tensor) => input.to(DType::F16);
        bfloat16(input: Tensor) => input.to(DType::BF16);
        float(input: Tensor) => input.to(DType::F32);
        double(input: Tensor) => input.to(DType::F64);
        cfloat(input: Tensor) => input.to(DType::Complex64);
        cdouble(input: Tensor) => input.to(DType::Complex128);
        contiguous(input: Tensor) => input.contiguous();
        view(input: Tensor, dtype: DType) => input.view_dtype(dtype);
        copy_(input: Mut, src: Operand) => input.update(|x| x.copy_(src));
    }
    [Top, Method] {
        clone(input: Tensor) => input.copy();
        detach(input: Tensor) => Ok(input.detach());
    }
    [Top] {
        view_as_real(input: Tensor) => input.view_as_real();
        view_as_complex(input: Tensor) => input.view_as_complex();
    }
}
