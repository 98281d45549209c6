// Takes a narrow float apart for the array. The exponent is 0 for zero alone, and for NaN, which is thus infinity
// times zero. Subnormal values keep their leading zeros.
module hg_unpack_float #(
    parameter int EXPONENT_BITS = 8,
    parameter int MANTISSA_BITS = 7,
    parameter bit HAS_INFINITY = 1
) (
    input logic [EXPONENT_BITS+MANTISSA_BITS:0] bits,
    output logic is_special,
    output logic [EXPONENT_BITS-1:0] exponent,
    output logic signed [MANTISSA_BITS+1:0] significand
);
    wire [EXPONENT_BITS-1:0] field = bits[MANTISSA_BITS+:EXPONENT_BITS];
    wire [MANTISSA_BITS-1:0] mantissa = bits[MANTISSA_BITS-1:0];
    wire [MANTISSA_BITS+1:0] magnitude = {1'b0, field != 0, mantissa};

    assign is_special = &field && (HAS_INFINITY || &mantissa);
    assign exponent = is_special && mantissa != 0 ? '0 : field == 0 ? EXPONENT_BITS'(mantissa != 0) : field;
    assign significand = bits[EXPONENT_BITS+MANTISSA_BITS] ? -magnitude : magnitude;
endmodule
