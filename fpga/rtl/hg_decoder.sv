// Turns one activation and one weight of any mode into the array's operands, {is_special, exponent, signed value}, in
// three cycles. A weight takes on its block's scale here, or as a float the shift that gives products FRACTION_BITS.
module hg_decoder #(
    parameter int EXPONENT_BITS = 8,
    parameter int MANTISSA_BITS = 7,
    parameter bit HAS_INFINITY = 1,
    parameter int FRACTION_BITS = 25,
    parameter int ACTIVATION_BITS = 9,
    parameter int WEIGHT_BITS = 20
) (
    input logic clk,
    input logic has_nibbles,
    input logic has_scales,
    input logic is_float,
    input logic [127:0] levels,

    input logic signed [7:0] activation_byte,
    input logic [EXPONENT_BITS+MANTISSA_BITS:0] activation_float,
    input logic [3:0] weight_nibble,
    input logic [7:0] weight_byte,
    input logic [EXPONENT_BITS+MANTISSA_BITS:0] weight_float,
    input logic [7:0] weight_scale,

    output logic [EXPONENT_BITS+ACTIVATION_BITS:0] activation,
    output logic [EXPONENT_BITS+WEIGHT_BITS:0] weight
);
    localparam int FLOAT_BITS = 1 + EXPONENT_BITS + MANTISSA_BITS;

    logic signed [7:0] level;
    logic signed [8:0] scale;
    logic signed [16:0] scaled;
    always_ff @(posedge clk) begin
        level <= has_nibbles ? levels[8*weight_nibble+:8] : weight_byte;
        scale <= has_scales ? {has_nibbles && weight_scale[7], weight_scale} : 9'd1;
        scaled <= level * scale;
    end

    logic signed [7:0] whole;
    logic [FLOAT_BITS-1:0] a_bits, w_bits;
    hg_delay #(.BITS(8 + 2 * FLOAT_BITS), .CYCLES(2)) beside_scaling (
        .clk, .in({activation_byte, activation_float, weight_float}), .out({whole, a_bits, w_bits})
    );

    logic a_is_special, w_is_special;
    logic [EXPONENT_BITS-1:0] a_exponent, w_exponent;
    logic signed [MANTISSA_BITS+1:0] a_significand, w_significand;
    hg_unpack_float #(EXPONENT_BITS, MANTISSA_BITS, HAS_INFINITY) unpack_activation (
        .bits(a_bits), .is_special(a_is_special), .exponent(a_exponent), .significand(a_significand)
    );
    hg_unpack_float #(EXPONENT_BITS, MANTISSA_BITS, HAS_INFINITY) unpack_weight (
        .bits(w_bits), .is_special(w_is_special), .exponent(w_exponent), .significand(w_significand)
    );

    always_ff @(posedge clk) begin
        if (is_float) begin
            activation <= {a_is_special, a_exponent, ACTIVATION_BITS'(a_significand)};
            weight <= {w_is_special, w_exponent, WEIGHT_BITS'(w_significand) << FRACTION_BITS - 2 * MANTISSA_BITS};
        end else begin
            activation <= {1'b0, EXPONENT_BITS'(0), ACTIVATION_BITS'(whole)};
            weight <= {1'b0, EXPONENT_BITS'(0), WEIGHT_BITS'(scaled)};
        end
    end
endmodule
