// One multiplier of the array. It holds a weight, passes activations to the right, and adds their products to the sums
// that come from above. A sum of floats is not normalised: it goes with the largest exponent so far, and whichever term
// has the smaller one is shifted right. That exponent runs one cycle ahead of its sum.
module hg_cell #(
    parameter int EXPONENT_BITS = 8,
    parameter int ACTIVATION_BITS = 9,
    parameter int WEIGHT_BITS = 20
) (
    input logic clk,
    input logic is_float,

    // The top bit marks a pass's first row, with which the weight is taken.
    input logic [EXPONENT_BITS+ACTIVATION_BITS+1:0] left,
    output logic [EXPONENT_BITS+ACTIVATION_BITS+1:0] right,
    input logic [EXPONENT_BITS+WEIGHT_BITS:0] next_weight,

    // The top two bits say that the sum has met minus and plus infinity. NaN counts as both.
    input logic [EXPONENT_BITS+2:0] range_above,
    output logic [EXPONENT_BITS+2:0] range_below,
    input logic signed [31:0] sum_above,
    output logic signed [31:0] sum_below
);
    logic [EXPONENT_BITS+WEIGHT_BITS:0] weight;
    logic signed [31:0] early_product, product;
    always_ff @(posedge clk) begin
        right <= left;
        if (left[EXPONENT_BITS+ACTIVATION_BITS+1]) weight <= next_weight;
        early_product <= $signed(right[ACTIVATION_BITS-1:0]) * $signed(weight[WEIGHT_BITS-1:0]);
        product <= early_product;
    end

    logic [EXPONENT_BITS:0] exponent;
    logic [1:0] infinities;
    logic [4:0] shift;
    logic is_larger;
    always_ff @(posedge clk) begin : stages
        logic [EXPONENT_BITS-1:0] a, w;
        logic [EXPONENT_BITS:0] largest, distance;
        logic is_special, is_negative, has_zero;
        if (is_float) begin
            a = right[ACTIVATION_BITS+:EXPONENT_BITS];
            w = weight[WEIGHT_BITS+:EXPONENT_BITS];
            has_zero = a == 0 || w == 0;
            is_special = right[ACTIVATION_BITS+EXPONENT_BITS] || weight[WEIGHT_BITS+EXPONENT_BITS];
            is_negative = right[ACTIVATION_BITS-1] != weight[WEIGHT_BITS-1];
            exponent <= has_zero ? '0 : {1'b0, a} + {1'b0, w};
            infinities <= !is_special ? 2'b00 : has_zero ? 2'b11 : {is_negative, !is_negative};

            largest = range_above[EXPONENT_BITS:0];
            distance = exponent > largest ? exponent - largest : largest - exponent;
            is_larger <= exponent > largest;
            shift <= 32'(distance) > 31 ? 5'd31 : 5'(distance);
            range_below <= {range_above[EXPONENT_BITS+1+:2] | infinities, exponent > largest ? exponent : largest};
        end else begin
            {is_larger, shift} <= '0;
        end
        sum_below <= (is_larger ? product : sum_above) + ((is_larger ? sum_above : product) >>> shift);
    end
endmodule
