// From the operand buffers to finished results: decoders, the array and the accumulator. It never stalls.
module hg_datapath #(
    parameter int SIZE = 16,
    parameter int EXPONENT_BITS = 8,
    parameter int MANTISSA_BITS = 7,
    parameter bit HAS_INFINITY = 1
) (
    input logic clk,
    input logic reset,
    input logic has_nibbles,
    input logic has_scales,
    input logic is_float,
    input logic [127:0] levels,

    // These three come BUFFER_CYCLES before the operands.
    input logic valid,
    input logic starts_pass,
    input core_pkg::tag_t tag,
    /* verilator lint_off UNUSEDSIGNAL */  // floats of fewer than 16 bits leave some out
    input logic [16*SIZE-1:0] activations,
    input logic [16*SIZE-1:0] weights,
    /* verilator lint_on UNUSEDSIGNAL */
    input logic [31:0] activation_scale,
    input logic [8*SIZE-1:0] weight_scales,

    output logic result_valid,
    output core_pkg::tag_t result_tag,
    output logic [SIZE*32-1:0] results
);
    // A sum has a sign, and room for SIZE products below 4. The rest of its 32 bits lie after the point.
    localparam int FRACTION_BITS = 32 - 1 - $clog2(SIZE) - 2;
    localparam int FLOAT_BITS = 1 + EXPONENT_BITS + MANTISSA_BITS, FLOAT_STRIDE = FLOAT_BITS > 8 ? 16 : 8;
    localparam int ACTIVATION_BITS = MANTISSA_BITS + 2 > 8 ? MANTISSA_BITS + 2 : 8;
    localparam int WEIGHT_BITS = FRACTION_BITS + 2 - MANTISSA_BITS > 17 ? FRACTION_BITS + 2 - MANTISSA_BITS : 17;
    localparam int A = 1 + EXPONENT_BITS + ACTIVATION_BITS, W = 1 + EXPONENT_BITS + WEIGHT_BITS;
    localparam int BUFFER_CYCLES = core_pkg::BUFFER_CYCLES, DECODE_CYCLES = 3, ARRAY_CYCLES = 2 * SIZE + 2;
    localparam int SCALE_CYCLES = DECODE_CYCLES + ARRAY_CYCLES - core_pkg::RAM_CYCLES;
    localparam int TAG_CYCLES = BUFFER_CYCLES + SCALE_CYCLES;

    logic [SIZE*A-1:0] decoded_activations;
    logic [SIZE*W-1:0] decoded_weights;
    for (genvar i = 0; i < SIZE; i++) begin : lane
        hg_decoder #(EXPONENT_BITS, MANTISSA_BITS, HAS_INFINITY, FRACTION_BITS, ACTIVATION_BITS, WEIGHT_BITS) decoder (
            .clk, .has_nibbles, .has_scales, .is_float, .levels,
            .activation_byte(activations[8*i+:8]), .activation_float(activations[FLOAT_STRIDE*i+:FLOAT_BITS]),
            .weight_nibble(weights[4*i+:4]), .weight_byte(weights[8*i+:8]),
            .weight_float(weights[FLOAT_STRIDE*i+:FLOAT_BITS]), .weight_scale(weight_scales[8*i+:8]),
            .activation(decoded_activations[A*i+:A]), .weight(decoded_weights[W*i+:W])
        );
    end

    logic is_first_row;
    logic [SIZE*(EXPONENT_BITS+3)-1:0] ranges;
    logic [SIZE*32-1:0] sums;
    hg_delay #(1, BUFFER_CYCLES + DECODE_CYCLES) first_delay (.clk, .in(starts_pass), .out(is_first_row));
    hg_array #(SIZE, EXPONENT_BITS, ACTIVATION_BITS, WEIGHT_BITS) array (
        .clk, .is_float, .starts_pass(is_first_row), .activations(decoded_activations), .weights(decoded_weights),
        .ranges, .sums
    );

    logic [TAG_CYCLES:0] stages;
    core_pkg::tag_t late_tag;
    logic [31:0] scale;
    wire unused = &stages[TAG_CYCLES-1:0];
    hg_valid_delay #(TAG_CYCLES) valids (.clk, .reset, .in(valid), .out(stages));
    hg_delay #(core_pkg::TAG_BITS, TAG_CYCLES) tag_delay (.clk, .in(tag), .out(late_tag));
    hg_delay #(32, SCALE_CYCLES) scale_delay (.clk, .in(activation_scale), .out(scale));
    hg_accumulator #(SIZE, EXPONENT_BITS, FRACTION_BITS) accumulator (
        .clk, .reset, .has_scales, .is_float, .valid(stages[TAG_CYCLES]), .tag(late_tag), .scale, .ranges, .sums,
        .result_valid, .result_tag, .results
    );
endmodule
