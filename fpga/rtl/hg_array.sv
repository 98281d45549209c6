// The weight-stationary systolic array: cell (i, j) holds the weight of depth i and column j. Inputs are skewed and
// sums straightened here, so a row enters whole and its sums leave whole, 2 * SIZE + 2 cycles later.
//
// The weights of depth i enter in cycle i of a pass, and reach each cell just as the pass's first row does. So a cell
// needs no second register for the next weight.
module hg_array #(
    parameter int SIZE = 16,
    parameter int EXPONENT_BITS = 8,
    parameter int ACTIVATION_BITS = 9,
    parameter int WEIGHT_BITS = 20
) (
    input logic clk,
    input logic is_float,
    input logic starts_pass,
    input logic [SIZE*(1+EXPONENT_BITS+ACTIVATION_BITS)-1:0] activations,
    input logic [SIZE*(1+EXPONENT_BITS+WEIGHT_BITS)-1:0] weights,
    output logic [SIZE*(EXPONENT_BITS+3)-1:0] ranges,
    output logic [SIZE*32-1:0] sums
);
    localparam int A = 1 + EXPONENT_BITS + ACTIVATION_BITS, W = 1 + EXPONENT_BITS + WEIGHT_BITS, R = EXPONENT_BITS + 3;

    for (genvar i = 0; i < SIZE; i++) begin : skew
        logic [A:0] activation;
        logic [W-1:0] weight;
        hg_delay #(A + 1, i) activation_delay (.clk, .in({starts_pass, activations[i*A+:A]}), .out(activation));
        hg_delay #(W, i) weight_delay (.clk, .in(weights[i*W+:W]), .out(weight));
    end

    for (genvar i = 0; i < SIZE; i++) begin : row
        for (genvar j = 0; j < SIZE; j++) begin : column
            logic [A:0] left, right;
            logic [R-1:0] range_above, range_below;
            logic [31:0] sum_above, sum_below;
            if (j == 0) begin : leftmost
                assign left = skew[i].activation;
            end else begin : further
                assign left = row[i].column[j-1].right;
            end
            if (j == SIZE - 1) begin : rightmost
                wire unused = &right;
            end
            if (i == 0) begin : top
                assign range_above = '0;
                assign sum_above = '0;
            end else begin : lower
                assign range_above = row[i-1].column[j].range_below;
                assign sum_above = row[i-1].column[j].sum_below;
            end
            hg_cell #(EXPONENT_BITS, ACTIVATION_BITS, WEIGHT_BITS) multiplier (
                .clk, .is_float, .left, .right, .next_weight(skew[j].weight),
                .range_above, .range_below, .sum_above, .sum_below
            );
        end
    end

    for (genvar j = 0; j < SIZE; j++) begin : straighten
        hg_delay #(R, SIZE - j) range_delay (.clk, .in(row[SIZE-1].column[j].range_below), .out(ranges[j*R+:R]));
        hg_delay #(32, SIZE - 1 - j) sum_delay (.clk, .in(row[SIZE-1].column[j].sum_below), .out(sums[j*32+:32]));
    end
endmodule
