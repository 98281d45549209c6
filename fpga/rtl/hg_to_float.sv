// Rounds sum * 2^power to 24 bits, to nearest and even, in four cycles. The exponent has f32's bias but a wider range.
module hg_to_float (
    input logic clk,
    input logic [3:0] enable,  // of each stage
    input logic [31:0] sum,
    input logic signed [10:0] power,
    output logic is_negative,
    output logic signed [10:0] exponent,
    output logic [23:0] significand  // its top bit is set, unless it is zero
);
    logic [31:0] magnitude, normal;
    logic [5:0] shift;
    logic was_negative;
    logic signed [10:0] late_power;
    hg_delay #(12, 3) beside (.clk, .in({sum[31], power}), .out({was_negative, late_power}));
    hg_normalise #(4) normalise (.clk, .enable(enable[2:1]), .in(magnitude), .limit(6'd31), .out(normal), .shift);

    wire rounds_up = normal[7] && (normal[8] || normal[6:0] != 0);
    wire carries = &normal[31:7];

    always_ff @(posedge clk) begin
        if (enable[0]) magnitude <= sum[31] ? -sum : sum;
        if (enable[3]) begin
            is_negative <= was_negative;
            exponent <= late_power + 11'(127 + 31) - 11'(shift) + 11'(carries);
            significand <= {normal[31], normal[30:8] + 23'(rounds_up)};
        end
    end
endmodule
