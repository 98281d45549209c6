// x * y + z in f32 with one rounding, as IEEE 754 has it, in eight cycles. x comes from hg_to_float. z comes two cycles
// after the others, when their product is ready.
module hg_fma (
    input logic clk,
    input logic [7:0] enable,  // of each stage
    input logic [1:0] x_infinities,  // minus and plus; both for NaN
    input logic x_is_negative,
    input logic signed [10:0] x_exponent,
    input logic [23:0] x_significand,
    input logic [31:0] y,
    input logic [31:0] z,
    output logic [31:0] result
);
    localparam logic [30:0] INFINITY = 31'h7f80_0000, NAN = 31'h7fc0_0000;

    function automatic logic [23:0] significand_of(input logic [30:0] f);
        significand_of = {f[30:23] != 0, f[22:0]};
    endfunction

    function automatic logic signed [10:0] exponent_of(input logic [7:0] field);
        exponent_of = field == 0 ? 11'd1 : 11'(field);
    endfunction

    function automatic logic [1:0] infinities_of(input logic [31:0] f);
        infinities_of = !(&f[30:23]) ? 2'b00 : f[22:0] != 0 ? 2'b11 : {f[31], !f[31]};
    endfunction

    function automatic logic [5:0] clamped(input logic [10:0] distance);
        clamped = distance > 63 ? 6'd63 : distance[5:0];
    endfunction

    // Two stages multiply. An exponent belongs to the top bit of its term.
    logic [47:0] early_product, product;
    logic signed [10:0] early_exponent, product_exponent;
    logic [1:0] early_infinities, product_infinities;
    logic early_sign, product_sign;
    wire has_zero = x_significand == 0 && x_infinities == 0 || y[30:0] == 0;
    wire is_nan = &x_infinities || &infinities_of(y) || has_zero;
    wire sign = (x_infinities != 0 ? x_infinities[1] : x_is_negative) != y[31];

    always_ff @(posedge clk) begin
        if (enable[0]) begin
            early_product <= x_significand * significand_of(y[30:0]);
            early_exponent <= has_zero ? '0 : x_exponent + exponent_of(y[30:23]) - 11'sd126;
            early_infinities <= x_infinities == 0 && !(&y[30:23]) ? 2'b00 : is_nan ? 2'b11 : {sign, !sign};
            early_sign <= sign;
        end
        if (enable[1]) begin
            product <= early_product;
            {product_exponent, product_infinities, product_sign} <= {early_exponent, early_infinities, early_sign};
        end
    end

    // One orders the terms, one aligns the smaller, and one adds. What is shifted out sticks to the lowest bit.
    logic [47:0] larger, smaller, kept;
    logic [52:0] aligned;
    logic [53:0] magnitude;
    logic [5:0] distance, limit;
    logic [10:0] exponent, kept_exponent, sum_exponent;
    logic [1:0] infinities, signs, kept_signs;
    logic sum_sign;
    wire signed [10:0] z_exponent = exponent_of(z[30:23]);
    wire [47:0] z_term = {significand_of(z[30:0]), 24'b0};
    wire [53:0] first = {1'b0, kept, 5'b0}, second = {1'b0, aligned};

    always_ff @(posedge clk) begin
        if (enable[2]) begin
            infinities <= product_infinities | infinities_of(z);
            if (product_exponent > z_exponent) begin
                {larger, smaller, exponent, signs} <= {product, z_term, product_exponent, product_sign, z[31]};
                distance <= clamped(product_exponent - z_exponent);
            end else begin
                {larger, smaller, exponent, signs} <= {z_term, product, z_exponent, z[31], product_sign};
                distance <= clamped(z_exponent - product_exponent);
            end
        end
        if (enable[3]) begin
            aligned <= {smaller, 5'b0} >> distance | 53'(({smaller, 5'b0} & ~({53{1'b1}} << distance)) != 0);
            {kept, kept_exponent, kept_signs} <= {larger, exponent, signs};
        end
        if (enable[4]) begin
            if (kept_signs[1] == kept_signs[0]) magnitude <= first + second;
            else magnitude <= first > second ? first - second : second - first;
            sum_sign <= first == second ? &kept_signs : first > second ? kept_signs[1] : kept_signs[0];
            sum_exponent <= kept_exponent;
            limit <= clamped(kept_exponent);
        end
    end

    // Two normalise, as far as the least exponent allows, and one rounds. The leading bit adds one to the exponent.
    logic [55:0] normal;
    logic [5:0] shift;
    logic [10:0] late_exponent;
    logic [1:0] late_infinities;
    logic late_sign;
    hg_normalise #(7) normalise (.clk, .enable(enable[6:5]), .in({magnitude, 2'b0}), .limit, .out(normal), .shift);
    hg_delay #(12, 2) beside_normalise (.clk, .in({sum_sign, sum_exponent}), .out({late_sign, late_exponent}));
    hg_delay #(2, 4) beside_sum (.clk, .in(infinities), .out(late_infinities));

    wire [10:0] field = normal[55] ? late_exponent - 11'(shift) : '0;
    wire rounds_up = normal[31] && (normal[32] || normal[30:0] != 0);

    always_ff @(posedge clk) begin
        if (enable[7]) begin
            if (late_infinities != 0) result <= &late_infinities ? {1'b0, NAN} : {late_infinities[1], INFINITY};
            else if (field > 253) result <= {late_sign, INFINITY};
            else result <= {late_sign, {field[7:0], 23'b0} + 31'(normal[55:32]) + 31'(rounds_up)};
        end
    end
endmodule
