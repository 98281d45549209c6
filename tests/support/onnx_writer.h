/* Writes ONNX models from a short text. Statements end with `;` or a new line:
 *
 *     opset 13                                    17 unless given; `opset com.example 1` adds a domain
 *     input x FP32[N,3,8,8]                       `?` is a free dimension with no symbol; plain `FP32` has any rank
 *     w = FP32[4,3,3,3]~0.2                       an initializer, from a tensor as in tensor_text.h
 *     c = Conv<pads=[1,1,1,1], group=1>(x, w)     attributes: 1, 1.0, 'text', [1,2], [1.0,2.0], or FP32[1]{0}
 *     first: a, b = Split<axis=1>(c)              a node named `first`; `_` is an input or output left out
 *     y = Reshape(Mul(a, 0.5), [0,-1])            an input may be a tensor, or another node
 *     z = Scan<body={input s; t = Neg(s); output t}, num_scan_inputs=1>(y)
 *     function own.F<a=1.0>(p) { q = Elu<alpha=@a>(p); output q }          it can have no initializers
 *     output y FP32[N,128]
 *
 * Nothing is checked but the syntax, so a test can write a broken model. A mistake in the text aborts. */
#pragma once

#include "base/tensor.h"

typedef struct test_onnx test_onnx;

/* A whole model in one call. */
void test_onnx_write(const char *path, const char *format, ...) HG_PRINTF(2, 3);

test_onnx *test_onnx_create(void);
void test_onnx_destroy(test_onnx *model);
void test_onnx_add(test_onnx *model, const char *format, ...) HG_PRINTF(2, 3);
/* Copies the tensor. */
void test_onnx_add_initializer(test_onnx *model, const char *name, const hg_tensor *tensor);
/* Moves the initializers so far into the file `location` in `folder`, where the model must be saved too. */
void test_onnx_externalize(test_onnx *model, const char *folder, const char *location);
void test_onnx_save(const test_onnx *model, const char *path);

/* For what the text cannot say. Include <onnx.pb-c.h>; whatever is attached stays the caller's. */
struct Onnx__ModelProto *test_onnx_proto(test_onnx *model);
